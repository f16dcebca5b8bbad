package lango.rules.invoice_numbers

waive_approval contains {"code": "INVOICED", "message": "Invoiced."} if count(regex.find_n(`INV-\d{4}`, input.arguments.note, -1)) == 1

escalate contains {"code": "TWENTY_ONE", "message": "Twenty one."} if count(input.arguments.note) == 21
