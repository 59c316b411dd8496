# An OpenTelemetry Collector that passes Resurgo's traces on to the OTLP/HTTP endpoint in TRACE_BACKEND.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

# No tail sampling: a turn's trace can go on for hours, across crashes and approvals.
processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 400
  batch: {}

exporters:
  otlphttp:
    endpoint: ${env:TRACE_BACKEND}

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlphttp]
