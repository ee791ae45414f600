import { callOf, replyOrPending } from '../calls/request.ts'
import { unwrap } from '../http/outcome.ts'
import type { Input } from '../http/route.ts'
import type { DispatcherObject, DispatcherOperation } from './dispatcher-object.ts'

export function dispatcherOf({
  env,
  projectId,
}: Pick<Input, 'env' | 'projectId'>): DurableObjectStub<DispatcherObject> {
  return env.DISPATCHERS.getByName(projectId)
}

export async function callDispatcher(input: Input, operation: DispatcherOperation): Promise<Response> {
  const call = await callOf(input)
  const reply = unwrap(await dispatcherOf(input).start(input.projectId, call, operation))
  return replyOrPending(input, reply, `/v1/run-queue/calls/${call.id}`)
}
