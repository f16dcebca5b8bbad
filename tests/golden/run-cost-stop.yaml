name: A run that passes its cost limit is cut off
costs: {quote: "0.06 USD"}
steps:
  - call: sandbox_quote
    run: first
    arguments: {amount: 100}
    expect: {decision: allow, state: succeeded, codes: [], executions: 0}
  - call: sandbox_quote
    run: first
    arguments: {amount: 100}
    expect: {decision: allow, state: succeeded, codes: [], executions: 0}
  - call: sandbox_quote
    run: first
    arguments: {amount: 100}
    expect: {decision: block, state: blocked, codes: [BUDGET_EXHAUSTED], executions: 0, status: 402, reads: 0}
  - call: sandbox_quote
    run: second
    arguments: {amount: 100}
    expect: {decision: allow, state: succeeded, codes: [], executions: 0}
