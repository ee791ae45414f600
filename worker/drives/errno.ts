import { ApiError, type ErrorCode } from '../../protocol/errors.ts'

const MEANINGS = {
  ENOENT: ['file_not_found', 'does not exist'],
  EEXIST: ['file_conflict', 'exists already'],
  ENOTDIR: ['file_conflict', 'needs a folder where there is something else'],
  EISDIR: ['file_conflict', 'is a folder'],
  ENOTEMPTY: ['file_conflict', 'is a folder that is not empty; add recursive=true'],
  ELOOP: ['file_conflict', 'is a symbolic link, which only a sandbox can follow'],
  EINVAL: ['invalid_request', 'cannot be used for this'],
  ENOSPC: ['disk_full', 'does not fit: the drive has reached its limit of entries or bytes'],
  ESTALE: ['unavailable', 'took too long to write. Try again'],
  EROFS: ['permission_denied', 'is mounted read-only'],
} as const satisfies Record<string, [ErrorCode, string]>

export type Errno = keyof typeof MEANINGS

/** A drive's refusal, as a guest's program gets it. */
export class DriveError extends Error {
  readonly errno: Errno

  constructor(errno: Errno) {
    super(errno)
    this.errno = errno
  }
}

export type Answer<Value> = (Value & { errno?: undefined }) | { errno: Errno }

function isSuccess<Given extends { errno?: Errno }>(answer: Given): answer is Exclude<Given, { errno: Errno }> {
  return answer.errno === undefined
}

/** For a caller of the API. */
export function explained<Given extends { errno?: Errno }>(
  answer: Given,
  path: string,
): Exclude<Given, { errno: Errno }> {
  if (isSuccess(answer)) return answer
  const [code, meaning] = MEANINGS[answer.errno ?? 'EINVAL']
  throw new ApiError(code, `In the drive, ${JSON.stringify(path.slice(0, 200))} ${meaning}.`)
}
