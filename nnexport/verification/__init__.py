"""The rules that written bytes must meet before an interpreter or a user gets them."""

from nnexport.verification.verdict import Finding, Verdict
from nnexport.verification.verifier import verify

__all__ = ["Finding", "Verdict", "verify"]
