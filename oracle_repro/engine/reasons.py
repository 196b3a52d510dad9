"""The kinds of failure, and one line for each."""

from oracle_repro.errors import (
    BlankedError,
    ClusterError,
    DeviceError,
    MissingExtraError,
    ModelUnavailableError,
    OracleError,
    OutOfMemoryError,
    PluginError,
    StoreError,
    UnsupportedPipelineError,
    WorkerDiedError,
)
from oracle_repro.plugins.blame import in_brief

# These are faults of the set-up, which the next sample would meet as well.
SETUP_ERRORS = (StoreError, ModelUnavailableError, MissingExtraError, ClusterError, DeviceError)
# No wider precision mends these.
LASTING_ERRORS = (
    PluginError,
    UnsupportedPipelineError,
    BlankedError,
    WorkerDiedError,
    OutOfMemoryError,
)


def reason_for(error: Exception) -> str:
    """Only text is kept, since a traceback would keep the failed pass's tensors alive."""
    return " ".join(str(error).split()) if isinstance(error, OracleError) else f"{in_brief(error)}."


def detached(error: Exception) -> OracleError:
    """The same kind and reason without a traceback, for another thread or another process."""
    if not isinstance(error, OracleError):
        return OracleError(reason_for(error))
    copy = type(error)(str(error))
    vars(copy).update(vars(error))
    return copy
