name: A KES quote needs nobody
steps:
  - call: sandbox_quote
    arguments: {amount: 1500, currency: KES}
    expect: {decision: allow, state: succeeded, codes: [], executions: 0, reads: 1, result: {fee: "7.50 KES"}}
