# The chips that `soc` can name. A file of your own has the same form; see docs/ascend.md.
version: 1
chips:
  Ascend310:
    ai_cores: 2
    vector_cores: 0
    ai_cpus: 4
    clock_mhz: 680
    memory_mib: 8192
    memory_gb_per_s: 51.2
    l2_mib: 8
    l2_read_rate: 128
    l2_write_rate: 64
    l1_kib: 1024
    l0c_kib: 256
    ub_kib: 248
  Ascend310B1:
    base: Ascend310
    ai_cores: 1
    vector_cores: 1
    clock_mhz: 1224
    memory_mib: 32768
    l2_mib: 4
    l2_read_rate: 256
    l2_write_rate: 128
    l0c_kib: 128
    shape_ranges: false
    aipp_padded_width: 4096
  Ascend310B2: {base: Ascend310B1}
  Ascend310B3: {base: Ascend310B1}
  Ascend310B4:
    base: Ascend310B1
    clock_mhz: 500
    memory_mib: 4096
    memory_gb_per_s: 25.6
  Ascend310P3:
    ai_cores: 8
    vector_cores: 7
    ai_cpus: 7
    clock_mhz: 1060
    memory_mib: 24576
    memory_gb_per_s: 204
    l2_mib: 16
    l2_read_rate: 114
    l2_write_rate: 114
    l1_kib: 1024
    l0c_kib: 256
    ub_kib: 256
    jpeg_width_stride: 64
  Ascend310P1:
    base: Ascend310P3
    ai_cores: 10
    vector_cores: 8
    ai_cpus: 8
  Ascend910A:
    ai_cores: 32
    vector_cores: 0
    ai_cpus: 4
    clock_mhz: 1000
    memory_mib: 32768
    memory_gb_per_s: 1200
    l2_mib: 32
    l2_read_rate: 110
    l2_write_rate: 86
    l1_kib: 1024
    l0c_kib: 256
    ub_kib: 256
  Ascend910B: # a slower 910A, and no relative of the 910B1 to 910B4
    base: Ascend910A
    ai_cores: 30
    ai_cpus: 6
    clock_mhz: 900
  Ascend910B2:
    base: Ascend910A
    ai_cores: 24
    vector_cores: 48
    ai_cpus: 6
    clock_mhz: 1800
    memory_mib: 65536
    memory_gb_per_s: 1382 # cores x clock x 32 bytes a cycle
    l2_mib: 192
    l1_kib: 512
    l0c_kib: 128
    ub_kib: 192
    overflow: infinity
    aipp_padded_width: 4096
  Ascend910B1:
    base: Ascend910B2
    clock_mhz: 1850
    memory_gb_per_s: 1421 # likewise
  Ascend910B3:
    base: Ascend910B2
    ai_cores: 20
    vector_cores: 40
    memory_gb_per_s: 1152 # likewise
  Ascend910B4:
    base: Ascend910B2
    ai_cores: 20
    vector_cores: 40
    clock_mhz: 1500
    memory_mib: 32768
    memory_gb_per_s: 960 # likewise
    l2_mib: 96
  # Recipes also write these names of families.
  Ascend310B: {base: Ascend310B1}
  Ascend910: {base: Ascend910A}
