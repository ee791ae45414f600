import { ApiError, messageOf } from '../../protocol/errors.ts'

const TRIES = 6
/** R2's code for a second write to one key within a second. */
const TOO_SOON = /\(10058\)/

/** For a key that may have been written a moment ago. R2 takes one write a second for each, so this waits its turn. */
export async function putBlob(
  bucket: R2Bucket,
  key: string,
  bytes: Uint8Array,
  options: Pick<R2PutOptions, 'customMetadata'> = {},
): Promise<R2Object> {
  for (let tries = 1; ; tries++) {
    try {
      return await bucket.put(key, bytes, options)
    } catch (cause) {
      if (!TOO_SOON.test(messageOf(cause))) throw cause
      if (tries === TRIES)
        throw new ApiError('rate_limited', 'This is being written more than once a second. Try again.', { cause })
      // Spread out, so that writers who collided do not again.
      await new Promise((resolve) => setTimeout(resolve, 1000 + Math.random() * 1000))
    }
  }
}
