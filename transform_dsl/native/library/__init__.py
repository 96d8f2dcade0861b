"""A kernel as a file for C programs: an ELF object or shared library for Linux, and its header."""
