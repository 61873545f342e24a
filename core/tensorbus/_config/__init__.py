"""Config files and flags, and the loaded model and inputs that they describe."""

from tensorbus._config.config import Config, Settings, is_config
from tensorbus._config.evaluation import (
    AT_LEAST,
    MEASURES,
    TIMES,
    Expectation,
    Matrix,
    RaySettings,
    ScoreSettings,
)
from tensorbus._config.flags import flag_settings, flag_value
from tensorbus._config.names import DeviceList, device_name
from tensorbus._config.printing import config_text
from tensorbus._config.serving import ServeSettings
from tensorbus._config.workload import Reporter, WithoutNotes, Workload

__all__ = [
    "AT_LEAST",
    "MEASURES",
    "TIMES",
    "Config",
    "DeviceList",
    "Expectation",
    "Matrix",
    "RaySettings",
    "Reporter",
    "ScoreSettings",
    "ServeSettings",
    "Settings",
    "WithoutNotes",
    "Workload",
    "config_text",
    "device_name",
    "flag_settings",
    "flag_value",
    "is_config",
]
