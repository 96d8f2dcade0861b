; What an x86-64 processor can do. llvmlite has no assembler for other machines, so two functions are given as bytes.
; They are naked, so LLVM draws no conclusion from their empty bodies.

; push rbx; mov eax, edi; mov ecx, esi; mov r8, rdx; cpuid; store eax, ebx, ecx and edx at r8; pop rbx; ret
define internal void @td_cpuid(i32 %leaf, i32 %subleaf, ptr %registers) naked #0
    prologue [27 x i8] c"\53\89\F8\89\F1\49\89\D0\0F\A2\41\89\00\41\89\58\04\41\89\48\08\41\89\50\0C\5B\C3" {
  ret void
}

; xor ecx, ecx; xgetbv; ret
define internal i32 @td_saved_registers() naked #0 prologue [6 x i8] c"\31\C9\0F\01\D0\C3" {
  ret i32 poison
}

; One register of a CPUID leaf, or 0 if there is no such leaf. Leaf 0 stands for XCR0: what the system saves.
define i64 @td_feature_bits(i32 %leaf, i32 %subleaf, i32 %register) #0 {
  %registers = alloca [4 x i32]
  %is.xcr0 = icmp eq i32 %leaf, 0
  br i1 %is.xcr0, label %system, label %range
system:
  %saved = call i32 @td_saved_registers()
  %saved.bits = zext i32 %saved to i64
  ret i64 %saved.bits
range:
  %first = and i32 %leaf, u0x80000000
  call void @td_cpuid(i32 %first, i32 0, ptr %registers)
  %last = load i32, ptr %registers
  %exists = icmp ule i32 %leaf, %last
  call void @td_cpuid(i32 %leaf, i32 %subleaf, ptr %registers)
  %at = getelementptr i32, ptr %registers, i32 %register
  %word = load i32, ptr %at
  %bits = zext i32 %word to i64
  %known = select i1 %exists, i64 %bits, i64 0
  ret i64 %known
}

attributes #0 = { nounwind noinline optnone "target-cpu"="x86-64" "target-features"="" }
