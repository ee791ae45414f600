// Tells a user's server that a run has ended.
import type { CreateRun, Run } from '../../protocol/runs.ts'
import { postSigned } from '../http/signed-post.ts'

/** After each failed attempt. They add up to a day. */
export const RETRY_SECONDS = [2, 10, 60, 300, 1800, 7200, 25_200, 51_828]

export async function sendWebhook(
  target: NonNullable<CreateRun['webhook']>,
  { webhook, ...run }: Run,
): Promise<NonNullable<Run['webhook']>> {
  const attempts = (webhook?.attempts ?? 0) + 1
  const failure = await postSigned(target, run.id, { type: 'run.ended', timestamp: run.endedAt, data: run })
  if (!failure) return { state: 'delivered', attempts, problem: null }
  const isOver = failure.isFinal || attempts > RETRY_SECONDS.length
  return { state: isOver ? 'failed' : 'pending', attempts, problem: failure.problem }
}
