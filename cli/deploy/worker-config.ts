// wrangler.toml, with one deployment's names and domains in it.
import { z } from 'zod'
import { inPackage } from '../paths.ts'
import type { Deployment } from './deployment.ts'

export const ID_VARIABLE = 'DEPLOYMENT_ID'

const InPackage = z.string().transform(inPackage)

/** What is changed, or names a file. All else is passed on as it is. */
const Template = z.looseObject({
  main: InPackage,
  vars: z.record(z.string(), z.string()),
  d1_databases: z.tuple([z.looseObject({ migrations_dir: InPackage })]),
  r2_buckets: z.tuple([z.looseObject({})]),
  assets: z.looseObject({ directory: InPackage }).optional(),
})
export type Template = z.infer<typeof Template>

export async function readTemplate(): Promise<Template> {
  // Loading wrangler takes most of a second, which no other command should pay.
  const { experimental_readRawConfig: readRawConfig } = await import('wrangler')
  return Template.parse(readRawConfig({ config: inPackage('wrangler.toml') }).rawConfig)
}

export function previewRoute({ previewDomain }: Deployment): string {
  return `*.${previewDomain}/*`
}

export function requireKnownVariables(template: Template, { vars }: Deployment): void {
  const settable = Object.keys(template.vars).filter((name) => name !== 'PREVIEW_DOMAIN')
  for (const [name, value] of Object.entries(vars)) {
    if (!settable.includes(name)) throw new Error(`--var cannot set ${name}. It can set ${settable.join(', ')}.`)
    const form = name.endsWith('_SECONDS') ? /^[1-9]\d{0,8}$/ : /^\d+(\.\d+)?$/
    if (/^[\d.]+$/.test(template.vars[name] ?? '') && !form.test(value))
      throw new Error(`--var ${name} must be a number, such as ${template.vars[name]}.`)
  }
}

/** A database that is yet to be made has no id. */
export function configFor(template: Template, deployment: Deployment, databaseId: string | null): object {
  const { id, name, accountId, domain, previewDomain, vars } = deployment
  return {
    ...template,
    name,
    account_id: accountId || undefined,
    // The API has one origin, and no version of it stays reachable at another.
    workers_dev: false,
    preview_urls: false,
    routes: [{ pattern: domain, custom_domain: true }, previewRoute(deployment)],
    vars: { ...template.vars, ...vars, PREVIEW_DOMAIN: previewDomain, [ID_VARIABLE]: id },
    d1_databases: [{ ...template.d1_databases[0], database_name: name, database_id: databaseId ?? undefined }],
    r2_buckets: [{ ...template.r2_buckets[0], bucket_name: name }],
  }
}
