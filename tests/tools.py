"""The programs that tests/install_tools.sh provides."""

import json
import os
import shutil
from pathlib import Path

import pytest

PREFIX = Path(__file__).parents[1] / "build" / "tools"


def missing(name):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}")


def program(name):
    folders = [os.environ["PATH"], PREFIX / "bin", *Path("/usr/lib/postgresql").glob("*/bin")]
    return shutil.which(name, path=os.pathsep.join(map(str, folders))) or missing(name)


def lavapipe_environment(report=None):
    """The variables that give a process lavapipe and shaderc. With `report`, the validation layers write there."""
    drivers = list(PREFIX.glob("share/vulkan/icd.d/lvp_icd.*.json")) or missing("lavapipe")
    environment = {"VULKAN_SDK": str(PREFIX), "VK_DRIVER_FILES": str(drivers[0])}
    if report:
        layer = json.loads((PREFIX / "share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json").read_text())
        layer["layer"]["library_path"] = str(PREFIX / "lib" / Path(layer["layer"]["library_path"]).name)
        report.with_name("layer.json").write_text(json.dumps(layer))
        environment |= {
            "VK_LAYER_PATH": str(report.parent),
            "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
            "VK_KHRONOS_VALIDATION_LOG_FILENAME": str(report),
            "VK_KHRONOS_VALIDATION_DEBUG_ACTION": "VK_DBG_LAYER_ACTION_LOG_MSG",
        }
    return environment
