package lango.rules.due_dates

escalate contains {"code": "OVERDUE", "message": "Overdue."} if time.add_date(time.parse_ns("2006-01-02", input.arguments.due), 0, 1, 0) < input.now
