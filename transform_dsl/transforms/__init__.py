"""The transforms. Each checks its legality, and raises `Refused`, before its first edit."""
