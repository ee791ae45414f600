// Our errors in the forms by which E2B's clients choose their own.
import { type ApiError, type ErrorCode, ERRORS } from '../../protocol/errors.ts'

/** After these nothing has been done. The clients repeat any call, so after other failures only reads are left to them. */
const UNBEGUN: ErrorCode[] = ['no_capacity', 'sandbox_busy', 'rate_limited']
const STATUSES_IN_SANDBOX: Partial<Record<ErrorCode, number>> = {
  file_conflict: 400,
  disk_full: 507,
  // 502 says that the sandbox is gone.
  guest_error: 500,
}

function failure(status: number, message: string, headers?: HeadersInit): Response {
  return Response.json({ code: status, message }, { status, headers })
}

export function apiFailure({ code, message, retryAfterSeconds }: ApiError, method: string): Response {
  const mayPass = UNBEGUN.includes(code) || (ERRORS[code].status === 503 && method !== 'POST')
  const headers = new Headers({ 'Should-Retry': String(mayPass) })
  if (retryAfterSeconds !== undefined) headers.set('Retry-After', String(retryAfterSeconds))
  return failure(ERRORS[code].status, message, headers)
}

/** To E2B, a sandbox that is paused is not there either. */
export function isGone({ code }: ApiError): boolean {
  return code === 'not_found' || code === 'wrong_state'
}

export function goneMessage({ code, message }: ApiError): string {
  const isKilled = code === 'not_found' || message.includes('"deleting"')
  return `The sandbox was not found. ${isKilled ? 'The sandbox was killed or reached its end of life.' : message}`
}

export function sandboxFailure(error: ApiError): Response {
  if (isGone(error)) return failure(502, goneMessage(error))
  return failure(STATUSES_IN_SANDBOX[error.code] ?? ERRORS[error.code].status, error.message)
}
