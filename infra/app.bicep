// The function app on the Flex Consumption plan, with its settings and sign-in.

param suffix string
param location string
param tags object
param identityId string
param identityClientId string
param packageContainerUrl string
@description('Empty when the app joins no virtual network.')
param networkName string
param isPrivate bool
param signInClientId string
param alwaysReady string[]
param instanceMemoryMB int
param settings object

resource plan 'Microsoft.Web/serverfarms@2023-12-01' = {
  name: 'plan-refresh-${suffix}'
  location: location
  tags: tags
  kind: 'functionapp'
  sku: { name: 'FC1', tier: 'FlexConsumption' }
  properties: { reserved: true }
}

resource app 'Microsoft.Web/sites@2023-12-01' = {
  name: 'func-refresh-${suffix}'
  location: location
  tags: union(tags, { 'azd-service-name': 'orchestrator' })
  kind: 'functionapp,linux'
  identity: {
    type: 'UserAssigned'
    userAssignedIdentities: { '${identityId}': {} }
  }
  properties: {
    serverFarmId: plan.id
    httpsOnly: true
    keyVaultReferenceIdentity: identityId
    publicNetworkAccess: isPrivate ? 'Disabled' : 'Enabled'
    virtualNetworkSubnetId: empty(networkName)
      ? null
      : resourceId('Microsoft.Network/virtualNetworks/subnets', networkName, 'app')
    siteConfig: { minTlsVersion: '1.2' }
    functionAppConfig: {
      runtime: { name: 'python', version: '3.12' }
      deployment: {
        storage: {
          type: 'blobContainer'
          value: packageContainerUrl
          authentication: { type: 'UserAssignedIdentity', userAssignedIdentityResourceId: identityId }
        }
      }
      scaleAndConcurrency: {
        instanceMemoryMB: instanceMemoryMB
        maximumInstanceCount: 10 // Every commit contends for one row, so more instances add only conflicts.
        triggers: { http: { perInstanceConcurrency: 16 } }
        alwaysReady: [
          for name in alwaysReady: { name: name == 'http' ? name : 'function:${name}', instanceCount: 1 }
        ]
      }
    }
  }
}

var url = 'https://${app.properties.defaultHostName}'

resource appSettings 'Microsoft.Web/sites/config@2023-12-01' = {
  parent: app
  name: 'appsettings'
  properties: union(
    {
      AzureWebJobsStorage__credential: 'managedidentity'
      AzureWebJobsStorage__clientId: identityClientId
      AZURE_CLIENT_ID: identityClientId
      ORCHESTRATOR_PUBLIC_URL: url
      PYTHON_THREADPOOL_THREAD_COUNT: '24' // batchSize + newBatchThreshold in host.json
    },
    settings
  )
}

// Anonymous requests are let through, because callers with a key never sign in. The app checks every one.
var signIn = {
  platform: { enabled: true }
  globalValidation: {
    requireAuthentication: false
    unauthenticatedClientAction: 'AllowAnonymous'
    // Status links stay open even if someone requires sign-in later.
    excludedPaths: ['/status', '/status.svg', '/status.json']
  }
  httpSettings: { requireHttps: true }
  login: { tokenStore: { enabled: false }, allowedExternalRedirectUrls: [url] }
  identityProviders: {
    azureActiveDirectory: {
      enabled: true
      registration: {
        clientId: signInClientId
        openIdIssuer: uri(environment().authentication.loginEndpoint, '${tenant().tenantId}/v2.0')
      }
      validation: { allowedAudiences: [signInClientId, 'api://${signInClientId}'] }
    }
  }
}

resource authentication 'Microsoft.Web/sites/config@2023-12-01' = {
  parent: app
  name: 'authsettingsV2'
  properties: empty(signInClientId) ? { platform: { enabled: false } } : signIn
  dependsOn: [appSettings] // Two changes to one site at once can conflict.
}

module endpoint 'private-endpoint.bicep' = if (isPrivate) {
  name: 'endpoint-sites'
  params: {
    location: location
    tags: tags
    networkName: networkName
    targetId: app.id
    service: 'sites'
    domain: join(skip(split(app.properties.defaultHostName, '.'), 1), '.')
  }
}

output name string = app.name
output url string = url
