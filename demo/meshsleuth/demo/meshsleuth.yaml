version: 1
services:
  compliance:
    routes: ["GET /currencies/{code}"]
checks:
  - name: prices are positive
    service: quotes
    operation: GET /quotes/{id}
    status: [200, 404]
    holds: "response.status == `404` || response.body.price > `0`"
  - name: the wallet is stored as reported
    service: accounts
    operation: POST /accounts/{id}/wallet
    state: /accounts/{id}/wallet
    holds: "response.status != `200` || state.body.wallet == response.body.wallet"
  - name: fees are whole cents
    service: config
    operation: GET /settings/fees
    schema:
      type: object
      required: [order_fee, exchange_fee]
      additionalProperties: {type: integer, minimum: 0}
