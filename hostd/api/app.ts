import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response'
import { type Context, Hono } from 'hono'
import { ApiError } from '../../protocol/errors.ts'
import {
  CreateMachine,
  MachineCall,
  MachineDownload,
  MachineExecution,
  MachineOutput,
  MachineSettings,
  MachineStandby,
  MachineUpload,
  MachineWatch,
  SandboxId,
} from '../../protocol/host-api.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { parseInput, parseJson, readLimited } from '../../protocol/parse.ts'
import { verify } from '../../protocol/signing.ts'
import type { HostIdentity } from '../control/worker-client.ts'
import type { HostContext } from '../machines/context.ts'
import type { Fleet } from '../machines/fleet.ts'
import type { Machine } from '../machines/machine.ts'
import { traced } from '../trace/call-events.ts'
import { addArchiveRoutes } from './archive-routes.ts'
import { relayCall } from './calls.ts'
import { sendExecution } from './execution.ts'
import { addNetworkRoutes } from './network-routes.ts'
import { sendOutput } from './output.ts'
import { ReplayGuard } from './replay-guard.ts'
import { failureReply, sendHeaders, slowReply } from './replies.ts'
import { bodyOf, type HostEnv } from './requests.ts'
import { download, upload } from './transfers.ts'
import { sendChanges } from './watch.ts'

/** A user's body, with room for the sandbox's variables beside it. */
const MAX_BODY_BYTES = 2 * LIMITS.jsonBodyBytes

/** The routes that the Worker calls. Each request is signed, and names the sandbox's epoch. */
export function createApp(fleet: Fleet, host: HostContext, { hostId, key }: HostIdentity): Hono<HostEnv> {
  const { log } = host
  const app = new Hono<HostEnv>()
  const replays = new ReplayGuard(Date.now())
  const idOf = (c: Context<HostEnv>): string => parseInput(SandboxId, c.req.param('id'))
  const machineOf = (c: Context<HostEnv>): Machine => fleet.get(idOf(c), c.var.epoch)

  app.use(async (c, next) => {
    const { incoming } = c.env
    const isStreamed = /\/(upload|preview)$/.test(c.req.path)
    const claims = await verify(key, c.req.header('authorization'), async () => {
      const body = isStreamed ? null : await readLimited(incoming.headers.upgrade ? null : incoming, MAX_BODY_BYTES)
      if (body) c.set('body', body)
      return { hostId, to: 'host', method: c.req.method, target: incoming.url ?? '', body }
    })
    replays.admit(claims, Date.now())
    c.set('epoch', claims.epoch)
    await next()
  })

  const slowly = (c: Context<HostEnv>, work: Promise<unknown>): Promise<Response> =>
    slowReply(work, c.env.outgoing, log)

  app.put('/sandboxes/:id', (c) => slowly(c, fleet.create(idOf(c), c.var.epoch, bodyOf(c, CreateMachine))))
  app.get('/sandboxes/:id', (c) => c.json(machineOf(c).status()))
  app.delete('/sandboxes/:id', (c) => slowly(c, fleet.delete(idOf(c), c.var.epoch)))
  app.put('/sandboxes/:id/settings', (c) => {
    machineOf(c).configure(bodyOf(c, MachineSettings))
    return c.json(machineOf(c).status())
  })
  app.post('/sandboxes/:id/wake', (c) => {
    const machine = machineOf(c)
    const awake = machine.wake().then(() => machine.status())
    return slowly(c, awake)
  })
  app.post('/sandboxes/:id/standby', (c) =>
    slowly(c, machineOf(c).standby(bodyOf(c, MachineStandby).tier, 'requested')),
  )
  app.post('/sandboxes/:id/call', (c) => {
    const [machine, call] = [machineOf(c), bodyOf(c, MachineCall)]
    // First, so that a connection which ends without headers shows the Worker that nothing was done.
    sendHeaders(c.env.outgoing)
    return slowly(c, relayCall(machine, call))
  })

  const streamed = (sending: Promise<void>): Promise<Response> => sending.then(() => RESPONSE_ALREADY_SENT)

  app.post('/sandboxes/:id/output', (c) =>
    streamed(sendOutput(machineOf(c), bodyOf(c, MachineOutput), c.env.outgoing, log)),
  )
  app.post('/sandboxes/:id/execution', (c) =>
    streamed(sendExecution(machineOf(c), bodyOf(c, MachineExecution), c.env.outgoing, log)),
  )
  app.post('/sandboxes/:id/watch', (c) =>
    streamed(sendChanges(machineOf(c), bodyOf(c, MachineWatch), c.env.outgoing, log)),
  )
  app.post('/sandboxes/:id/download', (c) => {
    const [machine, request] = [machineOf(c), bodyOf(c, MachineDownload)]
    return streamed(traced(machine.trace, request, download(machine, request, c.env.outgoing)))
  })
  app.put('/sandboxes/:id/upload', async (c) => {
    const request = parseInput(MachineUpload, parseJson(Buffer.from(c.req.query('request') ?? '', 'base64url')))
    const [machine, body] = [machineOf(c), c.env.incoming.iterator({ destroyOnReturn: false })]
    return c.json(await traced(machine.trace, request, upload(machine, request, body)))
  })

  addNetworkRoutes(app, machineOf, host.outside.loans)
  addArchiveRoutes(app, machineOf, host)

  app.notFound(() => failureReply(new ApiError('not_supported', 'This hostd does not know the call; upgrade it.'), log))
  app.onError((error, c) =>
    failureReply(c.env.incoming.errored ? new ApiError('invalid_request', 'The body was cut off.') : error, log),
  )
  return app
}
