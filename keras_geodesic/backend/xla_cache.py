"""Releases the XLA executables of finished optimizers and runs. TensorFlow only.

TensorFlow stores every executable in one cache for each device, which has no eviction
(https://github.com/tensorflow/tensorflow/issues/64170). On a CPU an executable holds hundreds of
memory maps, and the process crashes at Linux's `vm.max_map_count`. The cache is a resource, so
`DestroyResourceOp` can delete it as a whole. Functions that are still in use compile again.
"""

import sys
import threading
import traceback
import weakref

import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

CACHE_RESOURCE_NAME = "xla_device_compiler"
CACHE_TYPE_HASH = 0x6B406BD7CBE180FF
"""TensorFlow's `Hash64` of the mangled C++ name of `DeviceCompiler<LocalExecutable, LocalClient>`.
In a build with another hash, the lookup fails and nothing is released."""

_has_unused_executables = False


def mark_executables_unused() -> None:
    """Schedules a release for the next call of `release_unused_executables`."""
    global _has_unused_executables
    _has_unused_executables = True


def mark_executables_unused_after(owner: object) -> None:
    """Calls `mark_executables_unused` when `owner` is garbage-collected."""
    weakref.finalize(owner, mark_executables_unused)


def release_unused_executables() -> None:
    """Clears each CPU device's cache, if it has unused executables and none can be running."""
    global _has_unused_executables
    if not _has_unused_executables or not tf.executing_eagerly() or _is_other_thread_active():
        return
    _has_unused_executables = False
    for device in tf.config.list_logical_devices("CPU"):
        if tf.DeviceSpec.from_string(device.name).job is None:  # not a cluster's device
            _destroy_cache(f"/job:localhost/replica:0/task:0{device.name}")


def _destroy_cache(device_name: str) -> None:
    handle = TensorProto(dtype=tf.resource.as_datatype_enum)
    handle.resource_handle_val.add(
        device=device_name,
        container="localhost",
        name=CACHE_RESOURCE_NAME,
        hash_code=CACHE_TYPE_HASH,
    )
    with tf.device(device_name):
        resource = tf.io.parse_tensor(handle.SerializeToString(), tf.resource)
        tf.raw_ops.DestroyResourceOp(resource=resource, ignore_lookup_error=True)


def _is_other_thread_active() -> bool:
    """Whether another thread might run an executable, which holds no reference to the cache.

    Daemon threads, such as Jupyter's and tqdm's, count only while they are inside TensorFlow or
    Keras.
    """
    frames = sys._current_frames()

    def is_inside_tensorflow(thread: threading.Thread) -> bool:
        stack = traceback.walk_stack(frames[thread.ident]) if thread.ident in frames else ()
        modules = (frame.f_globals.get("__name__", "") for frame, _ in stack)
        return any(module.startswith(("tensorflow", "keras")) for module in modules)

    others = set(threading.enumerate()) - {threading.current_thread()}
    return any(not thread.daemon or is_inside_tensorflow(thread) for thread in others)
