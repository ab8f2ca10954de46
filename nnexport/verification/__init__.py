"""The rules that written bytes must meet before an interpreter or a user gets them."""

from nnexport.verification.verdict import Finding, Severity, Verdict
from nnexport.verification.verifier import verify

__all__ = ["Finding", "Severity", "Verdict", "verify"]
