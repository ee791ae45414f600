import { Empty } from '../../protocol/fields.ts'
import { Savings, savingsOf, Usage, UsageQuery, UsageReport, UsageScope } from '../../protocol/usage.ts'
import { ledgerOf } from '../billing/ledger.ts'
import { toResponse, unwrap } from '../http/outcome.ts'
import { type App, type Input, NoBody, parameter, route } from '../http/route.ts'
import { getProject } from '../projects/projects.ts'
import { withSandbox } from '../sandboxes/resolve.ts'
import { csvResponse } from './csv.ts'

const READ = { method: 'get', body: NoBody } as const
/** Larger than any page in JSON, since a request may call an object only a thousand times. */
const CSV_PAGE = 5000

function addReportRoutes(app: App, path: string, access: 'viewer' | 'operator'): void {
  const ownerOf = async (input: Input): Promise<Pick<Input, 'env' | 'projectId'>> =>
    access === 'viewer'
      ? input
      : { env: input.env, projectId: (await getProject(input.env, parameter(input, 'project'))).id }

  route(
    app,
    {
      ...READ,
      path,
      access,
      summary: "A project's usage and cost, by sandbox, label, run or day",
      query: UsageQuery,
      replies: { 200: UsageReport },
    },
    async (input) => {
      const [owner, { query }] = [await ownerOf(input), input]
      if (query.format === 'json') return toResponse(unwrap(await ledgerOf(owner).report(query)))
      return csvResponse(async (cursor = query.cursor) =>
        unwrap(await ledgerOf(owner).rows({ ...query, cursor, limit: CSV_PAGE })),
      )
    },
  )

  route(
    app,
    {
      ...READ,
      path: `${path}/savings`,
      access,
      summary: 'What standby has saved',
      query: UsageScope,
      replies: { 200: Savings },
    },
    async (input) => Response.json(savingsOf(await ledgerOf(await ownerOf(input)).total(input.query))),
  )
}

export function addUsageRoutes(app: App): void {
  route(
    app,
    {
      ...READ,
      path: '/v1/sandboxes/{sandbox}/usage',
      access: 'viewer',
      summary: "A sandbox's usage and cost, without waking it",
      query: Empty,
      replies: { 200: Usage },
    },
    async (input) => Response.json(await withSandbox(input, ({ stub, caller }) => stub.usage(caller))),
  )
  addReportRoutes(app, '/v1/usage', 'viewer')
  addReportRoutes(app, '/v1/projects/{project}/usage', 'operator')
}
