"""Store the evidence for the manual's findings, from the output of `kftune reproduce all`.

python scripts/keep_evidence.py OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path

from kftune import load_result

EVIDENCE_PATH = Path(__file__).parent.parent / "tests" / "fixtures" / "evidence.json"

if __name__ == "__main__":
    result = load_result(sys.argv[1])
    if result.modified or not result.variants:
        sys.exit(f"{sys.argv[1]} is not a complete reproduction with the default settings")
    for case in result.paper.cases.values():
        del case.first_search.generations[1:]
    evidence = result.model_copy(update={"lesson": None, "folder": None})
    EVIDENCE_PATH.write_text(evidence.model_dump_json(), encoding="utf-8")
