<#
.SYNOPSIS
Reports a job to the orchestrator, from a SQL Server Agent step or any other script.

.EXAMPLE
powershell -NoProfile -File C:\etl\Send-JobEvent.ps1 -Job "[DWH] Final" -Status succeeded
#>
param(
    [Parameter(Mandatory = $true)] [string] $Job,
    [Parameter(Mandatory = $true)]
    [ValidateSet('started', 'succeeded', 'failed', 'cancelled', 'skipped')] [string] $Status,
    [string] $RunId,
    [string] $Message,
    [string] $Url = $env:ORCHESTRATOR_URL,
    [string] $Key = $env:ORCHESTRATOR_KEY,
    [int] $Attempts = 6,
    # For a run with several copies: this copy's label, and how many there are. Give all of them one -RunId.
    [string] $Part,
    [int] $Parts,
    # Names with commas between them.
    [string[]] $Tables,
    [string[]] $FailedTables,
    # The run set out to build only some of the job's tables.
    [switch] $Partial
)

$ErrorActionPreference = 'Stop'
if (-not $Url) { throw 'Set ORCHESTRATOR_URL, or pass -Url.' }

# Older Windows servers do not offer TLS 1.2 unless asked.
[Net.ServicePointManager]::SecurityProtocol = [Net.ServicePointManager]::SecurityProtocol -bor 3072

# The id and the time are fixed before the first attempt, so a retry is a repeat and not a second load.
$report = @{ id = [guid]::NewGuid().ToString(); job = $Job; status = $Status; run_id = $RunId; message = $Message }
$moment = if ($Status -eq 'started') { 'started_at' } else { 'ended_at' }
$report[$moment] = [DateTimeOffset]::Now.ToString('o')
if ($Part) { $report.part = $Part }
if ($Parts) { $report.parts = $Parts }
if ($Partial) { $report.partial = $true }

# With -File, a list arrives as one string.
function Get-Entries([string[]] $Names, [string] $TableStatus) {
    $Names -split ',' | Where-Object { $_.Trim() } | ForEach-Object { @{ name = $_.Trim(); status = $TableStatus } }
}
$entries = @(Get-Entries $Tables 'succeeded') + @(Get-Entries $FailedTables 'failed')
if ($entries) { $report.tables = $entries }

$request = @{
    Method             = 'Post'
    Uri                = $Url.TrimEnd('/') + '/api/events'
    Headers            = @{ 'x-api-key' = $Key }
    ContentType        = 'application/json'
    # As bytes: Windows PowerShell would not send a string as UTF-8.
    Body               = [Text.Encoding]::UTF8.GetBytes(($report | ConvertTo-Json -Depth 3))
    TimeoutSec         = 30
    MaximumRedirection = 0
}

for ($attempt = 1; ; $attempt++) {
    try {
        $null = Invoke-RestMethod @request
        exit 0
    }
    catch {
        $code = [int] $_.Exception.Response.StatusCode
        $passing = $code -eq 0 -or $code -eq 408 -or $code -eq 429 -or $code -ge 500
        if (-not $passing -or $attempt -ge $Attempts) {
            [Console]::Error.WriteLine("Could not report ${Job}: " + $_.Exception.Message + ' ' + $_.ErrorDetails.Message)
            exit 1
        }
        Start-Sleep -Seconds ([Math]::Pow(2, $attempt - 1))
    }
}
