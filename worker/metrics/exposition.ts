// Prometheus's text format. Its client library needs Node.

export const CONTENT_TYPE = 'text/plain; version=0.0.4; charset=utf-8'

export interface Gauge {
  name: string
  help: string
  samples: [labels: Record<string, string>, value: number][]
}

function quote(text: string): string {
  return `"${text.toWellFormed().replaceAll(/["\\]/g, '\\$&').replaceAll('\n', '\\n')}"`
}

function linesOf({ name, help, samples }: Gauge): string[] {
  const lines = samples.map(([labels, value]) => {
    const pairs = Object.entries(labels).map(([label, text]) => `${label}=${quote(text)}`)
    return `${name}${pairs.length > 0 ? `{${pairs.join()}}` : ''} ${value}`
  })
  return [`# HELP ${name} ${help}`, `# TYPE ${name} gauge`, ...lines]
}

export function expose(gauges: Gauge[]): string {
  return `${gauges.flatMap(linesOf).join('\n')}\n`
}
