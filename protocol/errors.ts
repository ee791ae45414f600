interface ErrorKind {
  status: number
  /** Sent as `Retry-After`. An error that has it leaves an idempotency key open for another try. */
  retryAfterSeconds?: number
}

/** Every error of the API, the Worker, hostd and the guest agent. Codes are never renamed or removed. */
export const ERRORS = {
  invalid_request: { status: 400 },
  not_supported: { status: 400 },
  source_failed: { status: 400 },
  unauthenticated: { status: 401 },
  forbidden: { status: 403 },
  permission_denied: { status: 403 },
  not_found: { status: 404 },
  file_not_found: { status: 404 },
  process_not_found: { status: 404 },
  service_not_found: { status: 404 },
  upload_not_found: { status: 404 },
  lease_not_found: { status: 404 },
  secret_not_found: { status: 404 },
  recording_not_found: { status: 404 },
  approval_not_found: { status: 404 },
  preview_not_found: { status: 404 },
  checkpoint_not_found: { status: 404 },
  volume_not_found: { status: 404 },
  drive_not_found: { status: 404 },
  template_not_found: { status: 404 },
  context_not_found: { status: 404 },
  execution_not_found: { status: 404 },
  run_not_found: { status: 404 },
  artifact_not_found: { status: 404 },
  trigger_not_found: { status: 404 },
  delivery_not_found: { status: 404 },
  simulation_not_found: { status: 404 },
  webhook_not_found: { status: 404 },
  name_taken: { status: 409 },
  wrong_state: { status: 409 },
  idempotency_conflict: { status: 409 },
  incompatible_snapshot: { status: 409 },
  snapshot_damaged: { status: 409 },
  hook_failed: { status: 409 },
  in_use: { status: 409 },
  file_conflict: { status: 409 },
  disk_full: { status: 409 },
  input_closed: { status: 409 },
  service_not_ready: { status: 409 },
  stale_epoch: { status: 409 },
  result_expired: { status: 410 },
  old_generation: { status: 410 },
  preview_expired: { status: 410 },
  checkpoint_expired: { status: 410 },
  too_large: { status: 413 },
  range_not_satisfiable: { status: 416 },
  quota_exceeded: { status: 429, retryAfterSeconds: 60 },
  spend_cap_reached: { status: 429, retryAfterSeconds: 3600 },
  sandbox_busy: { status: 429, retryAfterSeconds: 1 },
  rate_limited: { status: 429, retryAfterSeconds: 1 },
  internal: { status: 500 },
  guest_error: { status: 502 },
  port_closed: { status: 502 },
  no_capacity: { status: 503, retryAfterSeconds: 15 },
  moving: { status: 503, retryAfterSeconds: 1 },
  unavailable: { status: 503, retryAfterSeconds: 1 },
} as const satisfies Record<string, ErrorKind>

export type ErrorCode = keyof typeof ERRORS

export function isErrorCode(code: string): code is ErrorCode {
  return Object.hasOwn(ERRORS, code)
}

export function retryAfterSeconds(code: ErrorCode): number | undefined {
  const kind: ErrorKind = ERRORS[code]
  return kind.retryAfterSeconds
}

/** An error whose message is meant for the caller. */
export class ApiError extends Error {
  override readonly name = 'ApiError'
  readonly code: ErrorCode
  readonly retryAfterSeconds: number | undefined

  constructor(code: ErrorCode, message: string, options?: ErrorOptions & { retryAfterSeconds?: number }) {
    super(message, options)
    this.code = code
    this.retryAfterSeconds = options?.retryAfterSeconds ?? retryAfterSeconds(code)
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is ApiError {
  return error instanceof ApiError && codes.includes(error.code)
}

export function oldGeneration(asked: number, current: number): ApiError {
  if (asked > current) return new ApiError('invalid_request', `The sandbox has only reached generation ${current}.`)
  const message = `The sandbox lost the processes of generation ${asked}, and is now in generation ${current}.`
  return new ApiError('old_generation', `${message} Its "recovery" says why.`)
}

export function onHold(state: string, reason: string | null): ApiError {
  const why = reason === null || reason === 'requested' ? '' : ` (${reason})`
  return new ApiError('wrong_state', `The sandbox is ${state}${why}. Resume it first.`)
}

export function lost(reason: string | undefined): ApiError {
  return new ApiError('wrong_state', `The sandbox is lost: ${reason}. Roll it back to a checkpoint, or delete it.`)
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error)
}

export function errorResponse(error: ApiError, requestId: string): Response {
  const { code, message, retryAfterSeconds: retryAfter } = error
  const headers = new Headers()
  if (retryAfter !== undefined) headers.set('Retry-After', String(retryAfter))
  if (code === 'unauthenticated') headers.set('WWW-Authenticate', 'Bearer')
  return Response.json({ error: { code, message, requestId } }, { status: ERRORS[code].status, headers })
}

/** The code and message in an error reply's body, or null if it came from something else, such as a proxy. */
export function parseErrorBody(text: string): { code: string; message: string; requestId: string } | null {
  try {
    const { code, message, requestId } = JSON.parse(text).error
    return typeof code === 'string' ? { code, message: String(message), requestId: String(requestId) } : null
  } catch {
    // Not JSON, or not of this shape.
    return null
  }
}

/** The error in a failed reply between the Worker and hostd. */
export function errorFromReply(peer: string, status: number, text: string): ApiError {
  const body = parseErrorBody(text)
  if (body && isErrorCode(body.code)) return new ApiError(body.code, body.message)
  return new ApiError('unavailable', `${peer} answered with status ${status}. Try again.`)
}
