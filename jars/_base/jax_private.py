"""Every use of JAX's private names, which any version of JAX may move.

Each is imported where it is called, so that a change breaks only the feature that needs it.
"""

from typing import Any

# The logger through which JAX reports an exception in a host callback.
CALLBACK_LOGGER = "jax._src.callback"


def has_started() -> bool:
    """Whether JAX has made its devices, after which it can no longer join a cluster."""
    from jax._src import xla_bridge

    return xla_bridge.backends_are_initialized()


def cluster_state() -> Any:
    """What `jax.distributed.initialize` set up. Its `client` is the coordinator's key-value store."""
    from jax._src import distributed

    return distributed.global_state


def bind_cpu_collectives(address: str) -> None:
    """Makes Gloo listen on this address, where it would otherwise take that of the host's name."""
    from jax._src import xla_bridge
    from jax._src.lib import _jax

    def client() -> Any:
        collectives = _jax.make_gloo_tcp_collectives(cluster_state().client, hostname=address)
        return xla_bridge.make_cpu_client(collectives)

    xla_bridge.register_backend_factory("cpu", client, priority=0, fail_quietly=False)


def store_compiled_code_in(store: Any) -> None:
    """Gives JAX's persistent cache another store, with `get`, `put` and `_path`."""
    from jax._src import compilation_cache

    compilation_cache.get_file_cache = lambda path: (store, path)


def forget_failed_callbacks() -> None:
    """Keeps JAX from raising a callback's error a second time, as Python exits."""
    from jax._src import dispatch

    dispatch.runtime_tokens.clear()
