// A chunk in R2 is a format byte, a nonce, and zstd under AES-GCM. Its number is authenticated with it.
import { createCipheriv, createDecipheriv, randomBytes } from 'node:crypto'
import { promisify } from 'node:util'
import zlib from 'node:zlib'
import { CHUNK_BYTES } from '../../protocol/snapshots.ts'

const FORMAT = 1
const NONCE_BYTES = 12
const TAG_BYTES = 16
const OUTPUT_STEP_BYTES = 1 << 20

const compress = promisify(zlib.zstdCompress)
const decompress = promisify(zlib.zstdDecompress)

export async function sealChunk(plain: Buffer, key: string, index: number): Promise<Buffer> {
  const params = { [zlib.constants.ZSTD_c_compressionLevel]: 1 }
  const packed = await compress(plain, { params, chunkSize: OUTPUT_STEP_BYTES })
  const nonce = randomBytes(NONCE_BYTES)
  const cipher = createCipheriv('aes-256-gcm', Buffer.from(key, 'base64url'), nonce).setAAD(Buffer.from(String(index)))
  return Buffer.concat([Buffer.of(FORMAT), nonce, cipher.update(packed), cipher.final(), cipher.getAuthTag()])
}

/** Null if it is not what `sealChunk` made with this key and number. */
export async function openChunk(sealed: Buffer, key: string, index: number): Promise<Buffer | null> {
  if (sealed[0] !== FORMAT || sealed.length < 1 + NONCE_BYTES + TAG_BYTES) return null
  const cipher = createDecipheriv('aes-256-gcm', Buffer.from(key, 'base64url'), sealed.subarray(1, 1 + NONCE_BYTES))
  cipher.setAAD(Buffer.from(String(index))).setAuthTag(sealed.subarray(-TAG_BYTES))
  const packed = cipher.update(sealed.subarray(1 + NONCE_BYTES, -TAG_BYTES))
  try {
    cipher.final()
  } catch {
    // The only way in which the cipher reports a wrong tag.
    return null
  }
  // With room for all of a large chunk at once, its pieces need not be joined.
  const chunkSize = packed.length > OUTPUT_STEP_BYTES ? CHUNK_BYTES + 1 : OUTPUT_STEP_BYTES
  return decompress(packed, { maxOutputLength: CHUNK_BYTES, chunkSize })
}
