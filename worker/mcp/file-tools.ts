import { z } from 'zod'
import { ApiError, hasCode } from '../../protocol/errors.ts'
import { ANY_COUNT, byteLength, integer, Path } from '../../protocol/fields.ts'
import { Edited } from '../../protocol/guest-results.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { RemoteSandbox } from '../sandboxes/remote.ts'
import { headOf, textOf } from './excerpts.ts'
import { imageOf, imageTypeOf } from './images.ts'
import { type Content, DESTROYS, READS, sandboxTool } from './tool.ts'

const { mcpTextBytes, mcpImageBytes, mcpEditBytes } = LIMITS
const NEWLINE = 10
const path = Path.describe("Absolute, or from the user's home.")
const EditText = z.string().refine((text) => byteLength(text) <= mcpEditBytes, `must be at most ${mcpEditBytes} bytes`)

async function readPart(
  sandbox: RemoteSandbox,
  file: string,
  first: number,
  count: number,
): Promise<{ bytes: Uint8Array; size: number }> {
  try {
    const reply = await sandbox.download({
      op: 'read',
      target: { path: file },
      range: { first, last: first + count - 1 },
    })
    return { size: Number(reply.headers.get('Content-Range')?.split('/')[1]), bytes: await reply.bytes() }
  } catch (error) {
    if (first === 0 && hasCode(error, 'range_not_satisfiable')) return { size: 0, bytes: new Uint8Array() }
    throw error
  }
}

async function readImage(sandbox: RemoteSandbox, file: string, size: number): Promise<Content> {
  const image = size <= mcpImageBytes && imageOf((await readPart(sandbox, file, 0, size)).bytes)
  if (image) return [image]
  throw new ApiError(
    'too_large',
    `The image has ${size} bytes, and the limit is ${mcpImageBytes}. Scale it down with exec or run_code.`,
  )
}

const read = sandboxTool(
  {
    name: 'read_file',
    title: 'Read a file',
    description:
      `Reads a text file, ${mcpTextBytes} bytes at a time, or shows a PNG, JPEG, GIF or WebP image. ` +
      'To list, search or read certain lines, use exec with ls, grep or sed.',
    annotations: READS,
    input: { path, offset: integer(ANY_COUNT).default(0).describe('The first byte to read.') },
  },
  async (sandbox, { path: file, offset }) => {
    const { bytes, size } = await readPart(sandbox, file, offset, mcpTextBytes + 1)
    if (offset === 0 && imageTypeOf(bytes)) return readImage(sandbox, file, size)
    if (bytes.includes(0))
      throw new ApiError(
        'invalid_request',
        `The file's ${size} bytes are neither text nor an image. Look at it with exec.`,
      )
    if (bytes.length <= mcpTextBytes) return textOf(bytes) || '[The file is empty]'
    const lineEnd = bytes.lastIndexOf(NEWLINE, mcpTextBytes - 1) + 1
    const page = headOf(bytes, lineEnd > mcpTextBytes / 2 ? lineEnd : mcpTextBytes)
    const next = offset + page.length
    return [
      { type: 'text', text: textOf(page) },
      { type: 'text', text: `[${size - next} more bytes. Call read_file with offset ${next} to go on.]` },
    ]
  },
)

const write = sandboxTool(
  {
    name: 'write_file',
    title: 'Write a file',
    description:
      'Creates a text file with any missing folders, or replaces all of one. To change a part, use edit_file.',
    annotations: { ...DESTROYS, idempotentHint: true },
    input: { path, content: z.string() },
  },
  async (sandbox, { path: file, content }) =>
    `Wrote ${byteLength(content)} bytes to ${await sandbox.write({ path: file }, content)}.`,
)

const edit = sandboxTool(
  {
    name: 'edit_file',
    title: 'Edit a file',
    description:
      'Replaces an exact text in a file with another. It changes nothing and fails if oldText is not there, or is there more than ' +
      'once without replaceAll, so give enough of the lines around it.',
    annotations: DESTROYS,
    input: { path, oldText: EditText.min(1), newText: EditText, replaceAll: z.boolean().default(false) },
  },
  async (sandbox, { path: file, oldText, newText, replaceAll }) => {
    const change = { old: oldText, new: newText, all: replaceAll }
    const { count } = await sandbox.ask({ op: 'edit', target: { path: file }, edit: change }, Edited)
    return `Replaced the text in ${count} ${count === 1 ? 'place' : 'places'}.`
  },
)

export const FILE_TOOLS = [read, write, edit]
