"""The flags of the vendor's `atc` that the simulator accepts and ignores. This module imports nothing."""

TUNING_FLAGS = (
    "ac_parallel_enable",
    "aicore_num",
    "atomic_clean_policy",
    "auto_tune_mode",
    "buffer_optimize",
    "check_report",
    "core_type",
    "debug_dir",
    "deterministic",
    "disable_reuse_memory",
    "display_model_info",
    "enable_scope_fusion_passes",
    "enable_single_stream",
    "enable_small_channel",
    "external_weight",
    "fusion_switch_file",
    "host_env_cpu",
    "host_env_os",
    "log",
    "mdl_bank_path",
    "op_bank_path",
    "op_compiler_cache_dir",
    "op_compiler_cache_mode",
    "op_debug_config",
    "op_debug_level",
    "op_select_implmode",
    "optypelist_for_implmode",
    "status_check",
    "tiling_schedule_optimize",
    "topo_sorting_mode",
    "virtual_type",
)
"""These only tune or log."""

NUMERIC_FLAGS = {
    "compress_weight_conf": "compresses weights",
    "compression_optimize_conf": "quantises the model",
    "customize_dtypes": "sets the types of single operators",
    "enable_compress_weight": "compresses weights",
    "modify_mixlist": "picks the operators that drop to float16",
    "op_precision_mode": "picks quicker or more exact kernels",
    "sparsity": "drops weights",
}
"""These change the numbers on a chip, each in this way."""
