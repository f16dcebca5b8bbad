package lango.rules.payee_globs

block contains {"code": "PAYBILL", "message": "Paybill."} if glob.match("shortcode:*/*", [":", "/"], input.payment.payee)

waive_approval contains {"code": "HR", "message": "Hr."} if glob.match("{hr,payroll}-*", null, input.agent.id)
