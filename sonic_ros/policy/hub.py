"""Downloads files from NVIDIA's Hugging Face repository. A cached model is never replaced by a newer revision.

huggingface_hub is imported inside the functions: it is slow to import, and most models do not need it.
"""

from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

from sonic_ros.errors import InputError
from sonic_ros.policy.releases import HUB_REPOSITORY

_METADATA_TIMEOUT = 5.0  # s
_ALTERNATIVES_HINT = "pass a directory that contains the files as the model, or use the model `starter`"


def find_cached_files(filenames: Sequence[str]) -> list[Path]:
    """Return the cached paths of `filenames`, all of one revision, or an empty list if no revision has them all."""
    for snapshot in _list_snapshots(filenames):
        paths = [snapshot / filename for filename in filenames]
        if all(path.is_file() for path in paths):
            return paths
    return []


def download_files(filenames: Sequence[str]) -> list[Path]:
    """Return local paths of `filenames`, all of one revision, and use the network only if they are not cached.

    The revision is the one that is already in the cache if the hub has the files there, and otherwise the latest.

    Args:
        filenames: Paths inside the repository that must match each other, such as an encoder and its decoder.

    Raises:
        InputError: The download failed.
    """
    from huggingface_hub import hf_hub_download

    cached_paths = find_cached_files(filenames)
    if cached_paths:
        return cached_paths
    cached_revisions = [snapshot.name for snapshot in _list_snapshots(filenames)]
    for revision in [*cached_revisions[:1], "main"]:
        commit = _resolve_commit(revision, filenames)
        if commit:
            break
    else:
        raise InputError(
            f"The latest revision of huggingface.co/{HUB_REPOSITORY} does not have all of {', '.join(filenames)} "
            f"(HTTP 404). Update sonic_ros, {_ALTERNATIVES_HINT}."
        )
    paths = []
    for filename in filenames:
        try:
            # By commit, since downloading "main" would move the cache's `main` away from the cached models.
            paths.append(Path(hf_hub_download(HUB_REPOSITORY, filename, revision=commit)))
        except Exception as error:
            raise _build_download_error(filename, error) from None
    return paths


def _list_snapshots(filenames: Sequence[str]) -> list[Path]:
    """Return the cache's snapshot directories: first those with most of `filenames`, and among them `main`."""
    from huggingface_hub.constants import HF_HUB_CACHE

    repository = Path(HF_HUB_CACHE, f"models--{HUB_REPOSITORY.replace('/', '--')}")
    main_reference = repository / "refs/main"
    main_commit = main_reference.read_text(encoding="utf-8").strip() if main_reference.is_file() else ""

    def get_sort_key(snapshot: Path) -> tuple[int, bool, str]:
        missing_count = sum(not (snapshot / filename).is_file() for filename in filenames)
        return missing_count, snapshot.name != main_commit, snapshot.name

    return sorted(filter(Path.is_dir, repository.glob("snapshots/*")), key=get_sort_key)


def _resolve_commit(revision: str, filenames: Sequence[str]) -> str | None:
    """Return the commit hash of `revision`, or None if the hub lacks that revision or one of `filenames` in it."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    for filename in filenames:
        url = hf_hub_url(HUB_REPOSITORY, filename, revision=revision)
        try:
            # This fails immediately without a network, where the download itself would retry for half a minute.
            revision = get_hf_file_metadata(url, timeout=_METADATA_TIMEOUT).commit_hash or revision
        except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
            if _get_http_status(error) == HTTPStatus.NOT_FOUND:
                return None
            raise _build_download_error(filename, error) from None
    return revision


def _get_http_status(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _build_download_error(filename: str, error: Exception) -> InputError:
    cause = str(error.__cause__ or error).strip().partition("\n")[0]
    is_denied = _get_http_status(error) in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    hint = "Check your access (`hf auth login`)" if is_denied else "Check the network and the free disk space"
    return InputError(
        f"Cannot download {filename} from huggingface.co/{HUB_REPOSITORY} ({cause}). {hint}, {_ALTERNATIVES_HINT}."
    )
