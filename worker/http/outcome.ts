import { ApiError, type ErrorCode } from '../../protocol/errors.ts'
import { newId } from '../../protocol/ids.ts'

/** How results cross into and out of Durable Objects, where a thrown error would lose its class. */
export type Outcome<Value> =
  { ok: true; value: Value } | { ok: false; code: ErrorCode; message: string; retryAfterSeconds?: number }

/** A successful reply, already in JSON. */
export interface Reply {
  status: number
  json: string
}

export function reply(value: unknown, status = 200): Reply {
  return { status, json: JSON.stringify(value) }
}

export function toResponse({ status, json }: Reply): Response {
  if (status === 204) return new Response(null, { status })
  return new Response(json, { status, headers: { 'Content-Type': 'application/json' } })
}

export function log(level: 'info' | 'error', msg: string, details: object): void {
  console[level](JSON.stringify({ level, time: new Date().toISOString(), msg, ...details }))
}

export function logFailure(message: string, error: unknown, details: Record<string, string> = {}): void {
  const stack = error instanceof Error ? error.stack : String(error)
  log('error', message, { ...details, stack })
}

/** An unexpected error is logged, and the caller gets only a reference to it. */
export function toApiError(error: unknown, reference = newId('request')): ApiError {
  if (error instanceof ApiError) return error
  logFailure('a request failed', error, { reference })
  // The runtime marks the failures of a Durable Object that was reset, moved or overloaded.
  if (error instanceof Error && ('retryable' in error || 'overloaded' in error)) {
    return new ApiError('unavailable', 'A part of the platform is restarting or busy. Try again.')
  }
  return new ApiError('internal', `Something failed in the platform. Its log has the cause under ${reference}.`)
}

export async function attempt<Value>(work: () => Value | Promise<Value>): Promise<Outcome<Value>> {
  try {
    return { ok: true, value: await work() }
  } catch (error) {
    const { code, message, retryAfterSeconds } = toApiError(error)
    return { ok: false, code, message, retryAfterSeconds }
  }
}

export function unwrap<Value>(outcome: Outcome<Value>): Value {
  if (outcome.ok) return outcome.value
  throw new ApiError(outcome.code, outcome.message, { retryAfterSeconds: outcome.retryAfterSeconds })
}
