"""Starting ONNX Runtime."""

from typing import Any

import numpy as np

from yolojax.runtime.compute import cores

_QUIET = 4  # ONNX Runtime's level for fatal errors; the others are raised too


def session_of(model: str | bytes, constants: dict[str, float] | None = None) -> Any:
    """On the CPU. `constants` take the place of the file's own."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = cores(), _QUIET
    # Between runs, the cores are needed for decoding images and for NMS.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Without VNNI, x86's quick 8-bit products can overflow.
    options.add_session_config_entry("session.x64quantprecision", "1")
    values = {
        name: onnxruntime.OrtValue.ortvalue_from_numpy(np.array([value], np.float32))
        for name, value in (constants or {}).items()
    }
    for name, value in values.items():
        options.add_initializer(name, value)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    session.borrowed = values  # which it does not copy
    return session
