"""Named arrays, as NumPy's zipped files hold them."""

import io
import zipfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGEST_ARRAYS = 2**31  # bytes, unpacked


def read_arrays(content: bytes) -> dict[str, NDArray[Any]]:
    """Raises ValueError if they are malformed, or fail their checksums."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as parts:
            if sum(each.file_size for each in parts.infolist()) > LARGEST_ARRAYS:
                raise ValueError("they unpack to too much")
            names = [name for name in parts.namelist() if name.endswith(".npy")]
            return {name[:-4]: np.lib.format.read_array(io.BytesIO(parts.read(name))) for name in names}
    except Exception as error:  # zipfile and NumPy have a dozen ways to say so
        raise ValueError(f"its arrays are damaged: {error}") from error
