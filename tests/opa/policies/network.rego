# Refused: put what it would fetch in a data file
package lango.rules.network

block contains {"code": "LISTED", "message": "Listed."} if http.send({"method": "get", "url": "http://127.0.0.1:9/list"}).body.listed
