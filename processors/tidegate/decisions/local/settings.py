"""Settings of the local provider. Importing them loads no model."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

__all__ = ["LocalSettings"]


class LocalSettings(BaseModel):
    """Which questions the local model answers, and from what. Paths are relative to the desk."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Literal["local"] = "local"
    questions: dict[str, Path] = Field(
        default_factory=dict,
        description="For each question's name, a folder that `tidegate train` wrote, "
        "or a JSONL or CSV file of examples, which is trained on first use.",
    )
    encoder: Path | None = Field(
        default=None,
        description="A folder with `tokenizer.json` and `model.onnx` (or `onnx/model.onnx`). "
        "Without it, all-MiniLM-L6-v2 is downloaded once.",
    )
    threads: int = Field(default=1, ge=1, le=256, description="CPU threads for the encoder.")
