# The chip under study. A config names it with `chip: chip.yaml`, and may change any line.
version: 1
array: [32, 32]
dataflow: weight_stationary
clock_mhz: 1000
sram_kib: 2048
dram_gb_per_s: 8
weights: int8
activations: int8
accumulator_bits: 32
vector_lanes: 32
limits:
  Conv: {kernel: 7, stride: 2}
