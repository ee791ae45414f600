import type { Context, Hono } from 'hono'
import { ApiError } from '../../../protocol/errors.ts'
import { listOf } from '../../../protocol/fields.ts'
import { newId } from '../../../protocol/ids.ts'
import { Network } from '../../../protocol/network.ts'
import { parseInput } from '../../../protocol/parse.ts'
import { CreateSandbox, Sandbox, type Timeout } from '../../../protocol/sandboxes.ts'
import { callOf } from '../../calls/request.ts'
import { unwrap } from '../../http/outcome.ts'
import { type AppEnv, noContent } from '../../http/route.ts'
import { createRemote, findRemote } from '../../sandboxes/remote.ts'
import { tokenMaker } from '../tokens.ts'
import { domainOf, exposureOf, grant } from './access.ts'
import { admit, bodyOf, type Found, isDeveloper, sandboxOf } from './call.ts'
import { toLabels } from './metadata.ts'
import { fromPolicy, toPolicy } from './network.ts'
import * as requests from './requests.ts'
import { originOf } from './templates.ts'
import { stateOf, summaryOf } from './views.ts'

const { DEFAULT_SECONDS } = requests

function timeoutOf({ timeout, autoPause, autoPauseMemory, autoResume }: requests.NewSandbox): Timeout {
  const action = autoPause ? (autoPauseMemory === false ? 'stop' : 'pause') : 'delete'
  return { seconds: timeout ?? DEFAULT_SECONDS, action, autoResume: autoResume?.enabled ?? false }
}

async function create(c: Context<AppEnv>): Promise<Response> {
  const from = await admit(c, 'developer')
  const body = await bodyOf(c, requests.NewSandbox)
  const { env, ...origin } = await originOf(from, body.templateID)
  const settings = parseInput(CreateSandbox, {
    ...origin,
    env: { ...env, ...body.envVars },
    labels: toLabels(body.metadata ?? {}),
    timeout: timeoutOf(body),
    maxRunSeconds: null,
    network: toPolicy(body.network ?? {}, body.allow_internet_access),
    mounts: body.volumeMounts?.map(({ name: drive, path }) => ({ drive, path })),
  })
  const { sandbox } = await createRemote(from, await callOf({ c, ...from, query: {}, body }), settings)
  const exposure = { public: body.network?.allowPublicTraffic ?? true, preserveHost: !body.network?.maskRequestHost }
  return c.json(await grant(from, c.req.url, sandbox, exposure), 201)
}

/** Only a key that could connect is given the token, which older clients take from here. */
async function describe(c: Context<AppEnv>): Promise<Response> {
  const { from, sandbox, view } = await sandboxOf(c, 'viewer')
  const { timeout, network } = view
  const [exposure, mayConnect, tokenOf] = await Promise.all([
    exposureOf(sandbox, c.req.url),
    isDeveloper(c),
    tokenMaker(c.env),
  ])
  return c.json({
    ...summaryOf(view),
    envdAccessToken: mayConnect ? await tokenOf('access', { projectId: from.projectId, id: view.id }) : undefined,
    domain: domainOf(from, c.req.url),
    lifecycle: {
      onTimeout: timeout && timeout.action !== 'delete' ? 'pause' : 'kill',
      autoResume: timeout?.autoResume ?? false,
    },
    allowInternetAccess: network.default === 'allow' || network.rules.length > 0,
    network: {
      ...fromPolicy(network),
      allowPublicTraffic: exposure?.public ?? false,
      maskRequestHost: exposure?.preserveHost === false ? requests.LOCAL_HOST_MASK : undefined,
    },
  })
}

function hasRunOut({ timeoutAt }: Sandbox): boolean {
  return timeoutAt !== null && Date.parse(timeoutAt) <= Date.now()
}

/** One whose time has just run out may be on its way to a pause, which a resume waits for. */
function isHeld({ view }: Found): boolean {
  return stateOf(view) === 'paused' || hasRunOut(view)
}

async function connect(c: Context<AppEnv>, found: Found): Promise<Response> {
  const { from, sandbox, view } = found
  const { timeout, memory } = await bodyOf(c, requests.Connect)
  const mustResume = isHeld(found)
  unwrap(await sandbox.stub.extendTimeout(sandbox.caller, timeout ?? DEFAULT_SECONDS))
  if (mustResume) await sandbox.call({ kind: 'resume', boot: memory === false }, Sandbox)
  return c.json(await grant(from, c.req.url, view), mustResume ? 201 : 200)
}

async function fork(c: Context<AppEnv>): Promise<Response> {
  const { from, sandbox, view } = await sandboxOf(c, 'developer')
  const { timeout: seconds, count } = await bodyOf(c, requests.Fork)
  const timeout: Timeout = { action: 'delete', autoResume: false, ...view.timeout, seconds: seconds ?? DEFAULT_SECONDS }
  const order = { batchId: newId('call'), count: count ?? 1, standby: false, timeout }
  const exposure = await exposureOf(sandbox, c.req.url)
  const { items } = await sandbox.call({ kind: 'fork', order }, listOf(Sandbox))
  return c.json(
    await Promise.all(items.map(async (copy) => ({ sandbox: await grant(from, c.req.url, copy, exposure) }))),
    201,
  )
}

export function addSandboxRoutes(app: Hono<AppEnv>): void {
  const one = '/sandboxes/:id'
  app.on('POST', ['/sandboxes', '/v2/sandboxes'], create)
  app.get(one, describe)
  app.on('POST', [`${one}/connect`, `/v2${one}/connect`], async (c) => connect(c, await sandboxOf(c, 'developer')))
  app.post(`${one}/fork`, fork)

  app.delete(one, async (c) => {
    const sandbox = await findRemote(await admit(c, 'developer'), c.req.param('id'))
    unwrap(await sandbox.stub.delete(sandbox.caller))
    return noContent()
  })

  app.post(`${one}/pause`, async (c) => {
    const { sandbox, view } = await sandboxOf(c, 'developer')
    const { memory } = await bodyOf(c, requests.Pause)
    if (stateOf(view) === 'paused') throw new ApiError('wrong_state', 'The sandbox is paused already.')
    await sandbox.call({ kind: memory === false ? 'stop' : 'pause' }, Sandbox)
    return noContent()
  })

  app.post(`${one}/resume`, async (c) => {
    const found = await sandboxOf(c, 'developer')
    if (!isHeld(found)) throw new ApiError('wrong_state', 'The sandbox is running already.')
    return connect(c, found)
  })

  app.post(`${one}/timeout`, async (c) => {
    const { sandbox, view } = await sandboxOf(c, 'developer', { mustRun: true })
    const { timeout: seconds } = await bodyOf(c, requests.SetTimeout)
    const { json } = unwrap(await sandbox.stub.patch(sandbox.caller, { timeout: { seconds } }))
    if (hasRunOut(view) && stateOf(Sandbox.parse(JSON.parse(json))) === 'paused')
      throw new ApiError('not_found', 'The sandbox had timed out already, and is paused.')
    return noContent()
  })

  app.post(`${one}/refreshes`, async (c) => {
    const { sandbox } = await sandboxOf(c, 'developer', { mustRun: true })
    const { duration } = await bodyOf(c, requests.Refresh)
    unwrap(await sandbox.stub.extendTimeout(sandbox.caller, duration ?? DEFAULT_SECONDS))
    return noContent()
  })

  app.put(`${one}/network`, async (c) => {
    const { sandbox, view } = await sandboxOf(c, 'developer')
    const body = await bodyOf(c, requests.NewNetwork)
    const network = parseInput(Network, { ...view.network, ...toPolicy(body, body.allow_internet_access) })
    unwrap(await sandbox.stub.network(sandbox.caller, network))
    return noContent()
  })
}
