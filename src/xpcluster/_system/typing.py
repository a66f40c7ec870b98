"""Type aliases. The Array API has no static array type yet, so these document intent."""

from typing import Any, TypeAlias

Array: TypeAlias = Any
ArrayLike: TypeAlias = Any
DType: TypeAlias = Any
Namespace: TypeAlias = Any
