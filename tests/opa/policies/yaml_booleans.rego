# Refused: put it in quotes
package lango.rules.yaml_booleans

waive_approval contains {"code": "OPEN", "message": "Open."} if data.open
