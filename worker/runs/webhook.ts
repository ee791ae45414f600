// Tells a user's server that a run has ended, signed as Standard Webhooks has it.
import { Webhook } from 'standardwebhooks'
import { messageOf } from '../../protocol/errors.ts'
import type { CreateRun, Run } from '../../protocol/runs.ts'
import { post } from '../http/outbound.ts'

/** After each failed attempt. They add up to a day. */
export const RETRY_SECONDS = [2, 10, 60, 300, 1800, 7200, 25_200, 51_828]

const GONE = 410

export async function sendWebhook(
  { url, secret }: NonNullable<CreateRun['webhook']>,
  { webhook, ...run }: Run,
): Promise<NonNullable<Run['webhook']>> {
  const attempts = (webhook?.attempts ?? 0) + 1
  const [body, now] = [JSON.stringify({ type: 'run.ended', timestamp: run.endedAt, data: run }), new Date()]
  const failed = (problem: string, isFinal = false): NonNullable<Run['webhook']> => ({
    state: isFinal || attempts > RETRY_SECONDS.length ? 'failed' : 'pending',
    attempts,
    problem: `The server ${problem}.`,
  })
  try {
    const headers = {
      'webhook-id': run.id,
      'webhook-timestamp': String(Math.floor(now.getTime() / 1000)),
      'webhook-signature': new Webhook(secret).sign(run.id, now, body),
    }
    const { ok, status, body: answer } = await post(url, headers, body)
    await answer?.cancel()
    return ok ? { state: 'delivered', attempts, problem: null } : failed(`answered ${status}`, status === GONE)
  } catch (error) {
    return failed(messageOf(error))
  }
}
