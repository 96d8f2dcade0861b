; What an AArch64 processor can do, as Linux reports it.

declare i64 @getauxval(i64)

; The leaf is AT_HWCAP or AT_HWCAP2.
define i64 @td_feature_bits(i32 %leaf, i32 %subleaf, i32 %register) nounwind "target-cpu"="generic" "target-features"="" {
  %type = zext i32 %leaf to i64
  %bits = call i64 @getauxval(i64 %type)
  ret i64 %bits
}
