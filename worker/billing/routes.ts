import { PatchPrices, PatchSpend, Prices, Spend } from '../../protocol/billing.ts'
import { Empty } from '../../protocol/fields.ts'
import { OPERATOR } from '../auth/authorize.ts'
import { unwrap } from '../http/outcome.ts'
import { type App, NoBody, route } from '../http/route.ts'
import { ledgerOf } from './ledger.ts'
import { currentPrices } from './tariffs.ts'

export function addBillingRoutes(app: App): void {
  const prices = { path: '/v1/prices', query: Empty, replies: { 200: Prices } } as const
  const spend = { path: '/v1/spend', query: Empty, replies: { 200: Spend } } as const

  route(app, { ...prices, method: 'get', summary: 'Read the prices', access: 'any', body: NoBody }, async ({ env }) =>
    Response.json(currentPrices(await ledgerOf({ env, projectId: OPERATOR }).priceChanges())),
  )

  route(
    app,
    { ...prices, method: 'patch', summary: 'Change the prices from now on', access: 'operator', body: PatchPrices },
    async (input) => Response.json(unwrap(await ledgerOf(input).setPrices(input.body))),
  )

  route(
    app,
    { ...spend, method: 'get', summary: "The project's spend this month, and its cap", access: 'viewer', body: NoBody },
    async (input) => Response.json(await ledgerOf(input).spend()),
  )

  route(
    app,
    { ...spend, method: 'patch', summary: "Set the project's spend cap", access: 'admin', body: PatchSpend },
    async (input) => {
      await ledgerOf(input).setCap(input.actor, input.body)
      return Response.json(await ledgerOf(input).spend())
    },
  )
}
