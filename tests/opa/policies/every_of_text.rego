package lango.rules.every_of_text

waive_approval contains {"code": "ALL_LETTERS", "message": "All letters."} if every part in input.arguments.note { part != "x" }

escalate contains {"code": "NO_NOTE", "message": "No note."} if not input.arguments.note
