name: A mandated payment is quoted, executed and verified
steps:
  - mandate: {total: "9,000 KES"}
  - call: sandbox_quote
    arguments: {amount: 1500.50}
    expect: {decision: allow, state: succeeded, codes: [], executions: 0}
  - call: sandbox_pay
    id: rent
    arguments: {amount: 1500.50, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: allow, state: succeeded, codes: [], executions: 1}
  - call: sandbox_status
    arguments: {reference: $rent.reference}
    expect: {decision: allow, state: succeeded, codes: [], executions: 0, result: {status: completed}}
  - call: sandbox_balance
    arguments: {wallet: "+254712345678"}
    expect: {decision: allow, state: succeeded, codes: [], executions: 0, result: {balance: "1,500.50 KES"}}
