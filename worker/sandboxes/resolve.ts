import { idPattern, NAME_FORM } from '../../protocol/ids.ts'
import { callOf, replyOrPending } from '../calls/request.ts'
import { ExpiringCache } from '../http/expiring-cache.ts'
import { type Outcome, unwrap } from '../http/outcome.ts'
import { type Input, parameter } from '../http/route.ts'
import type { SandboxRequest } from './actions.ts'
import { notFound } from './record.ts'
import type { Caller, SandboxObject } from './sandbox-object.ts'

const SANDBOX_ID = idPattern('sandbox')
const idsByName = new ExpiringCache<string>(24 * 3_600_000, 50_000)

export interface Target {
  id: string
  stub: DurableObjectStub<SandboxObject>
  caller: Caller
}

/** Calls the sandbox that the path names. A cached id that turns out wrong is looked up again. */
export async function withSandbox<Value>(
  input: Input,
  call: (target: Target) => Promise<Outcome<Value>>,
): Promise<Value> {
  const { env, projectId, actor } = input
  const reference = parameter(input, 'sandbox')
  const callId = (id: string, name: string | null): Promise<Outcome<Value>> =>
    call({ id, stub: env.SANDBOXES.getByName(id), caller: { projectId, name, actor } })
  if (SANDBOX_ID.test(reference)) return unwrap(await callId(reference, null))
  if (!NAME_FORM.test(reference)) throw notFound()

  const cacheKey = `${projectId}/${reference}`
  const cachedId = idsByName.get(cacheKey)
  if (cachedId) {
    const outcome = await callId(cachedId, reference)
    // A call that began and was cut off by a delete must not move on to a new sandbox of that name.
    if (outcome.ok || outcome.message !== notFound().message) return unwrap(outcome)
    idsByName.delete(cacheKey)
  }
  const id = await idsByName.getOrLoad(cacheKey, () => env.PROJECTS.getByName(projectId).resolve(reference))
  if (!id) throw notFound()
  return unwrap(await callId(id, reference))
}

/** For work that takes an idempotency key, and may outlast its request. */
export async function callSandbox(input: Input, request: SandboxRequest): Promise<Response> {
  const call = await callOf(input)
  let sandboxId = ''
  const reply = await withSandbox(input, ({ id, stub, caller }) => {
    sandboxId = id
    return stub.start(caller, call, request)
  })
  return replyOrPending(input, reply, `/v1/sandboxes/${sandboxId}/calls/${call.id}`)
}
