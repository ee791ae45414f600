/** Never with the content's own type: a page from a blob would be of the dashboard's origin. */
export async function download(name: string, content: string | ReadableStream<Uint8Array>): Promise<void> {
  const blob = new Blob([await new Response(content).blob()], { type: 'application/octet-stream' })
  const href = URL.createObjectURL(blob)
  Object.assign(document.createElement('a'), { href, download: name }).click()
  setTimeout(() => URL.revokeObjectURL(href), 60_000)
}
