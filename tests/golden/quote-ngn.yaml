name: An NGN quote needs nobody
profile: en-NG
steps:
  - call: sandbox_quote
    arguments: {amount: 2500, currency: NGN}
    expect: {decision: allow, state: succeeded, codes: [], executions: 0, reads: 1, result: {fee: "12.50 NGN"}}
