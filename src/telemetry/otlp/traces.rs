//! Hands the SDK's finished spans to the transport.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};

use super::transport::Transport;

#[derive(Debug)]
pub(super) struct SpanSender {
    transport: Transport,
    resource: ResourceAttributesWithSchema,
}

impl SpanSender {
    pub fn new(transport: Transport) -> Self {
        Self {
            transport,
            resource: ResourceAttributesWithSchema::default(),
        }
    }
}

impl SpanExporter for SpanSender {
    // Blocking is safe: the batch processor polls this on a thread that does nothing else.
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let resource_spans = group_spans_by_resource_and_scope(batch, &self.resource);
        self.transport
            .send(&ExportTraceServiceRequest { resource_spans })
            .map_err(OTelSdkError::InternalFailure)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.resource = resource.into();
    }
}
