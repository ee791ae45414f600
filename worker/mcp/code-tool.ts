import { z } from 'zod'
import { fromBase64, toBytes } from '../../protocol/bytes.ts'
import { Cell, CodeResult, Language, type RichResult } from '../../protocol/code.ts'
import { messageOf } from '../../protocol/errors.ts'
import { newId } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { toMs } from '../relay/commands.ts'
import type { RemoteSandbox } from '../sandboxes/remote.ts'
import { withoutMiddle } from './excerpts.ts'
import { imageOf } from './images.ts'
import { type Content, RUNS_CODE, sandboxTool } from './tool.ts'

const { mcpTextBytes, mcpWaitSeconds, mcpImages } = LIMITS
const WrappedBase64 = z
  .string()
  .transform((text) => text.replaceAll(/\s/g, ''))
  .pipe(z.base64())

/** What does not fit a reply goes to a file. The code has run, so a failure here is only told. */
async function keep(sandbox: RemoteSandbox, name: string, content: Uint8Array): Promise<string> {
  return sandbox.write({ path: `/tmp/catnap-${name}` }, content).then(
    (path) => `It is in ${path}, for read_file.`,
    (error: unknown) => `It could not be kept: ${messageOf(error)}`,
  )
}

function bytesOfImage(result: RichResult): Uint8Array | null {
  const { data } = WrappedBase64.safeParse(result['image/png'] ?? result['image/jpeg'])
  return data ? fromBase64(data) : null
}

function shown(result: RichResult): string {
  const [type, value] =
    Object.entries(result).find(([each]) => each === 'text/plain') ?? Object.entries(result)[0] ?? []
  return typeof value === 'string' && /^text\/|svg/.test(type ?? '') ? value : `[a result of the type ${type}]`
}

async function contentOf(
  sandbox: RemoteSandbox,
  { id, stdout, stderr, results, error, truncated }: CodeResult,
): Promise<Content> {
  const images: Content = []
  const sections = [stdout, stderr && `[stderr]\n${stderr}`]
  for (const [index, result] of results.entries()) {
    const bytes = bytesOfImage(result)
    const image = bytes && images.length < mcpImages ? imageOf(bytes) : null
    if (image) images.push(image)
    else
      sections.push(bytes ? `[An image is not shown. ${await keep(sandbox, `${id}-${index}`, bytes)}]` : shown(result))
  }
  if (truncated) sections.push('[The code gave more output than is kept. Have it write to a file.]')
  if (error) sections.push(`[${error.name}: ${error.message.slice(0, 500)}]\n${error.traceback}`)
  const text = sections
    .filter(Boolean)
    .map((section) => section.replace(/\n$/, ''))
    .join('\n')
  const whole = toBytes(text)
  if (whole.length <= mcpTextBytes)
    return text || images.length === 0 ? [{ type: 'text', text: text || '[No output]' }, ...images] : images
  const where = await keep(sandbox, `${id}.txt`, whole)
  const excerpt = withoutMiddle(
    { start: whole, end: whole, totalBytes: whole.length },
    (offset) => `The whole text has them from offset ${offset}. ${where}`,
  )
  return [{ type: 'text', text: excerpt }, ...images]
}

export const CODE_TOOL = sandboxTool(
  {
    name: 'run_code',
    title: 'Run Python or JavaScript',
    description:
      'Runs code in a sandbox as a notebook does: variables last from call to call. It returns what is printed, the value of the last ' +
      'expression, any error, and charts as images. For pandas and matplotlib, create the sandbox from the template "code-interpreter".',
    annotations: RUNS_CODE,
    input: {
      code: Cell.shape.code,
      language: Language.default('python'),
      timeoutSeconds: z
        .number()
        .positive()
        .max(mcpWaitSeconds.max)
        .default(mcpWaitSeconds.byDefault)
        .describe('Interrupts it after this long, and keeps the variables. Run longer work with exec.'),
    },
  },
  async (sandbox, { timeoutSeconds, ...cell }) =>
    contentOf(
      sandbox,
      await sandbox.ask(
        { op: 'runCode', id: newId('execution'), cell: { ...cell, timeoutMs: toMs(timeoutSeconds) } },
        CodeResult,
      ),
    ),
)
