// Every tile. Dispatch, the tests and product_bench come from these lines. Where several suit a product, the
// last that the processor can run is taken.
//
// UNBENT_TILE(extension that it needs (target.cc), left, right, most rows, vectors of columns, kernel)

UNBENT_TILE("", Floats, Floats, 6, kPanelVectors, FloatKernel<false>)
UNBENT_TILE("", FewFloats, Floats, 3, kPanelVectors, FloatKernel<true>)
UNBENT_TILE("", StridedFloats, Floats, 8, 1, StridedKernel)
UNBENT_TILE("", StridedFloats, Floats, 6, 2, StridedKernel)
UNBENT_TILE("", StridedFloats, Floats, 4, 3, StridedKernel)
UNBENT_TILE("", Floats, Float16, kNarrowRows, kPanelVectors, HalfKernel<Right::Float16>)
UNBENT_TILE("", Floats, Bfloat16, kNarrowRows, kPanelVectors, HalfKernel<Right::Bfloat16>)
UNBENT_TILE("", Floats, Codes4, kNarrowRows, kPanelVectors, CodeKernel<4>)
UNBENT_TILE("", Floats, Codes8, kNarrowRows, kPanelVectors, CodeKernel<8>)
UNBENT_TILE("", Doubles, Wide, 6, kPanelVectors, WideKernel<double>)
UNBENT_TILE("", Int32s, Wide, 4, kPanelVectors, WideKernel<uint32_t>)
UNBENT_TILE("", Int64s, Wide, 4, kPanelVectors, WideKernel<uint64_t>)

#if HWY_TARGET <= HWY_AVX2
UNBENT_TILE("", PairedFloats, Scaled, kPairedRows, kPairedVectors, PairedKernel<FloatNumbers>)
UNBENT_TILE("", Int16, Scaled, 6, 2, Int16Kernel<Vpmaddwd>)
UNBENT_TILE("", UnsignedBytes, BytesInSteps, HWY_TARGET == HWY_AVX2 ? 3 : 4, 2, ByteKernel<VpmaddubswSteps>)
UNBENT_TILE("", Runs, Codes4, 4, 2, RunKernel<Vpmaddubsw, 4>)
UNBENT_TILE("", Runs, Codes8, 4, 2, RunKernel<Vpmaddubsw, 8>)
UNBENT_TILE("vnni", Int16, Scaled, 6, 2, Int16Kernel<ByLanes<Vpdpwssd>>)
UNBENT_TILE("vnni", PairedInt16, Scaled, kPairedRows, kPairedVectors, PairedKernel<Int16Numbers>)
UNBENT_TILE("vnni", UnsignedBytes, BytesBy4, 6, 2, ByteKernel<ByWords<Vpdpbusd>>)
UNBENT_TILE("vnni", Runs, Codes4, 4, 2, RunKernel<Vpdpbusd, 4>)
UNBENT_TILE("vnni", Runs, Codes8, 4, 2, RunKernel<Vpdpbusd, 8>)
#else
UNBENT_TILE("", StridedFloats, Floats, 6, 4, StridedKernel)
#endif

#if HWY_TARGET == HWY_SCALAR
UNBENT_TILE("", UnsignedBytes, BytesBy4, 2, 4, ByteKernel<ByWords<PortableByteDot>>)
UNBENT_TILE("", Runs, Codes4, 2, 4, RunKernel<PortableByteDot, 4>)
UNBENT_TILE("", Runs, Codes8, 2, 4, RunKernel<PortableByteDot, 8>)
#endif

#if HWY_TARGET == HWY_NEON
UNBENT_TILE("", SignedBytes, BytesBy4, 4, 4, ByteKernel<ByWords<Smull>>)
UNBENT_TILE("", Runs, Codes4, 4, 4, RunKernel<Smull, 4>)
UNBENT_TILE("", Runs, Codes8, 4, 4, RunKernel<Smull, 8, true>)
UNBENT_TILE("dotprod", SignedBytes, BytesBy4, 6, 4, ByteKernel<ByWords<Sdot>>)
UNBENT_TILE("dotprod", Runs, Codes4, 3, 4, RunKernel<Sdot, 4>)
UNBENT_TILE("dotprod", Runs, Codes8, 3, 4, RunKernel<Sdot, 8, true>)
UNBENT_TILE("i8mm", UnsignedBytes, BytesBy8, 6, 4, ByteKernel<UsmmlaPairs>)
#endif
