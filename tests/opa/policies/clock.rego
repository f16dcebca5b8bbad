# Refused: use `input.now`
package lango.rules.clock

block contains {"code": "WEEKEND", "message": "Weekend."} if time.weekday(time.now_ns()) == "Sunday"
