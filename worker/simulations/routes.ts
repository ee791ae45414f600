import { z } from 'zod'
import { Empty, pageOf, PageQuery } from '../../protocol/fields.ts'
import { idPattern, newId } from '../../protocol/ids.ts'
import { CreateSimulation, Simulation, SimulationSummary, Trial } from '../../protocol/simulations.ts'
import { CSV_HEADERS } from '../http/csv.ts'
import { toResponse, unwrap } from '../http/outcome.ts'
import { type App, type Input, NoBody, noContent, parameter, route } from '../http/route.ts'
import { callDispatcher, dispatcherOf } from '../runs/calling.ts'
import { WaitQuery } from '../runs/routes.ts'
import { noSimulation } from './record.ts'
import { toCsv } from './csv.ts'
import type { SimulationObject } from './simulation-object.ts'

function objectOf(input: Input): DurableObjectStub<SimulationObject> {
  const id = parameter(input, 'simulation')
  if (!idPattern('simulation').test(id)) throw noSimulation()
  return input.env.SIMULATIONS.getByName(id)
}

export function addSimulationRoutes(app: App): void {
  const all = { method: 'get', path: '/v1/simulations', access: 'developer', query: Empty, body: NoBody } as const
  const one = { ...all, path: '/v1/simulations/{simulation}', replies: { 200: Simulation } } as const
  const post = { method: 'post' } as const

  route(
    app,
    { ...all, ...post, summary: 'Start a simulation', body: CreateSimulation, replies: { 202: Simulation } },
    (input) => callDispatcher(input, { kind: 'createSimulation', id: newId('simulation'), simulation: input.body }),
  )

  route(
    app,
    {
      ...all,
      summary: 'List simulations, newest first',
      query: PageQuery,
      replies: { 200: pageOf(SimulationSummary) },
    },
    async (input) => Response.json(await dispatcherOf(input).simulations(input.query)),
  )

  route(
    app,
    { ...one, summary: 'Read a simulation, with the report on its runs so far', query: WaitQuery },
    async (input) => toResponse(unwrap(await objectOf(input).get(input.projectId, input.query.waitSeconds * 1000))),
  )

  route(
    app,
    { ...one, ...post, path: `${one.path}/cancel`, summary: 'Cancel a simulation and its runs', body: Empty },
    async (input) => toResponse(unwrap(await objectOf(input).cancel(input.projectId))),
  )

  route(
    app,
    {
      ...one,
      path: `${one.path}/export`,
      summary: 'Get a simulation with the result of each run, or those as CSV',
      query: z.strictObject({ format: z.enum(['json', 'csv']).default('json') }),
      replies: { 200: Simulation.extend({ trials: z.array(Trial) }) },
    },
    async (input) => {
      const { json } = unwrap(await objectOf(input).get(input.projectId))
      const trials = unwrap(await objectOf(input).trials(input.projectId))
      if (input.query.format === 'json') return Response.json({ ...JSON.parse(json), trials })
      return new Response(toCsv(trials), { headers: CSV_HEADERS })
    },
  )

  route(
    app,
    {
      ...one,
      method: 'delete',
      summary: 'Delete a simulation that has ended; its runs stay',
      replies: { 204: NoBody },
    },
    async (input) => {
      unwrap(await objectOf(input).delete(input.projectId))
      return noContent()
    },
  )
}
